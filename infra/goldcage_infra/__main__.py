from goldcage_infra.cli import main

main()
