from actuo.cli import main

main()
