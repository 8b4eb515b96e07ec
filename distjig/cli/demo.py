"""`distjig demo`: mix, solve, score and report, on the bundled photographs."""

import distjig
from distjig.cli.summaries import print_escaped, show_bag, show_score, show_solution
from distjig.evaluation.image_sets import list_demo_images
from distjig.storage.paths import expand_local_path


def run_demo(out: str, overwrite: bool) -> None:
    """Write a bag to `out/bag`, and its solution and report to `out/result`."""
    bag_directory = str(expand_local_path(out) / "bag")
    result_directory = str(expand_local_path(out) / "result")
    bag = distjig.mix(list_demo_images(), bag_directory, overwrite=overwrite)
    show_bag(bag, bag_directory)
    solution = distjig.solve(
        bag_directory, result_directory, engine="local", overwrite=overwrite, progress=True
    )
    show_solution(solution, result_directory)
    print()
    show_score(distjig.score(solution, bag), as_json=False)
    print()
    print_escaped(f"Open the report: {distjig.write_report(result_directory, bag)}")
