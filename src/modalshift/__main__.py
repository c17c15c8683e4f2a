from modalshift.cli.main import main

main()
