from signlens.cli import main

main()
