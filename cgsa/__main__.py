from cgsa.cli import main

main()
