# One solve as a job of KubeRay 1.6 or later. See docs/clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distjig
spec:
  entrypoint: distjig solve s3://BUCKET/bag -o s3://BUCKET/out --address auto
  shutdownAfterJobFinishes: true
  # A new attempt goes on from the checkpoints in the output folder.
  backoffLimit: 2
  rayClusterSpec:
    rayVersion: "2.61.0" # that of the image
    # The operator makes a token, and gives it to itself, the submitter and every Ray container.
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # its cores are the driver's
      template:
        spec:
          containers:
            - name: head
              image: distjig:0.3.0
              env: # the head sends Ray's usage statistics, whichever image it runs
                - { name: RAY_USAGE_STATS_ENABLED, value: "0" }
                - { name: RAY_USAGE_STATS_REPORT_URL, value: "off" }
              envFrom: [{ secretRef: { name: distjig-storage } }]
              resources:
                limits: { cpu: "2", memory: 24Gi }
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: distjig:0.3.0
                envFrom: [{ secretRef: { name: distjig-storage } }]
                resources:
                  limits: { cpu: "8", memory: 16Gi }
