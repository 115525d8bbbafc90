from m2scale.cli import main

main()
