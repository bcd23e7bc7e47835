from handzoo.cli import app

app(prog_name="handzoo")
