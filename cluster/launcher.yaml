# Ray's launcher, for machines reached by SSH. See docs/clusters.md.
# Fill in the addresses, the user and the key; then, from the repository's root:
#   ray up cluster/launcher.yaml
cluster_name: distjig

provider:
  type: local
  head_ip: head.example
  worker_ips: [worker-1.example, worker-2.example]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/id_ed25519

file_mounts:
  ~/distjig-wheel: ./dist
  ~/.ray/auth_token: ~/.ray/auth_token

# Every node needs the same version of Python, down to the patch.
setup_commands:
  - python3 -m venv ~/distjig-env
  - ~/distjig-env/bin/pip install --quiet "$(ls -t ~/distjig-wheel/*.whl | head -1)" "ray[default]"
  # pip would keep an earlier build that has the same version number.
  - ~/distjig-env/bin/pip install --quiet --force-reinstall --no-deps "$(ls -t ~/distjig-wheel/*.whl | head -1)"
  - grep -q distjig-env ~/.bashrc || sed -i '1i export PATH=~/distjig-env/bin:$PATH RAY_AUTH_MODE=token' ~/.bashrc
  - ~/distjig-env/bin/distjig demo -o ~/distjig-demo --overwrite

# `ray up` overrides RAY_USAGE_STATS_ENABLED after it reads .bashrc, so the start commands set it.
# With statistics disabled Ray still sends one report, unless the report's URL is invalid.
head_start_ray_commands:
  - ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off ray start --address=$RAY_HEAD_IP:6379
