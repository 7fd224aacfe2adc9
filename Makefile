.PHONY: bench build demo dist soak test

bench:
	scripts/bench

build:
	cargo build --release --locked

demo:
	scripts/demo

dist:
	scripts/dist

soak:
	scripts/soak

test:
	scripts/test
