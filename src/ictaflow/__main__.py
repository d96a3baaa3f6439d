from ictaflow.cli import main

main()
