.PHONY: run test lint test-tools test-power-cut bench docs

# Serves on localhost:9092. ARGS go to `ottla serve`.
run:
	cargo run --locked --release -- serve $(ARGS)

# Needs only Rust, a C toolchain and perl.
test:
	cargo test --locked

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings

# Against kcat, and Apache Kafka's tools, Java clients, Streams and Connect, and the console in a browser.
# Needs kcat, openssl, java, mvn and chromium.
test-tools:
	tests/apache-kafka classpath
	cargo test --locked --test broker -- --ignored tools

# Cuts the power to an ext4 image under load, fills one, and floods a node under a memory cap. Needs root on Linux.
test-power-cut:
	cargo test --locked --test broker -- --ignored power_cut full_disk memory_cap

# Beside Apache Kafka, in over an hour. Needs Linux, kcat, java and mvn. Try ARGS=--help.
bench:
	cargo bench --locked --bench compare -- $(ARGS)

# Regenerates the tables in docs/configuration.md.
docs:
	OTTLA_UPDATE_DOCS=1 cargo test --locked --lib the_reference_page_is_current
