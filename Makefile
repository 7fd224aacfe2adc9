.PHONY: bench build demo dist fuzz soak test

bench:
	scripts/bench

build:
	cargo build --release --locked

demo:
	scripts/demo

dist:
	scripts/dist

fuzz:
	scripts/fuzz

soak:
	scripts/soak

test:
	scripts/test
