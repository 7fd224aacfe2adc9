.PHONY: bench build demo test

bench:
	scripts/bench

build:
	cargo build --release --locked

demo:
	scripts/demo

test:
	scripts/test
