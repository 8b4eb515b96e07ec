from distjig.cli import main

main()
