from conqueue.cli.main import main

main(prog_name="conqueue")
