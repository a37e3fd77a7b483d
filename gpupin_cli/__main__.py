from gpupin_cli.main import main

main()
