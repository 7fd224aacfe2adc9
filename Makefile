.PHONY: bench build cluster-test demo dist fuzz guards image soak test test-all

bench:
	scripts/bench

build:
	cargo build --release --locked

cluster-test:
	scripts/cluster-test

demo:
	scripts/demo

dist:
	scripts/dist

fuzz:
	scripts/fuzz

guards:
	scripts/guards

image:
	scripts/image

soak:
	scripts/soak

test:
	scripts/test

test-all: test
	scripts/test --rest
