from benchmark_builder.cli import main

main(prog_name="cvb")
