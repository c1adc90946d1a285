from paretrain.platform.cli import main

main()
