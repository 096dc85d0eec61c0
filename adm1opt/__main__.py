from adm1opt.cli.commands import main

main()
