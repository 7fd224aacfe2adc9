.PHONY: build demo test

build:
	cargo build --release --locked

demo:
	scripts/demo

test:
	scripts/test
