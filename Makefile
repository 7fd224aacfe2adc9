.PHONY: bench build demo dist fuzz guards soak test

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

guards:
	scripts/guards

soak:
	scripts/soak

test:
	scripts/test
