from fiscalstream_cli.main import run

run()
