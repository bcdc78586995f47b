.PHONY: run test lint test-tools test-power-cut test-compat compat chaos sim fuzz fuzzer docker-test dist bench docs

# Serves on localhost:9092. ARGS go to `ottla serve`.
run:
	cargo run --locked --release -- serve $(ARGS)

# Needs only Rust, a C and C++ toolchain, make and perl.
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

# Eleven clients against Ottla, and the same requests to Ottla and Apache Kafka at every version. Needs what test-tools
# does, and unzip, go, node and python3 with venv.
test-compat:
	cargo test --locked --test compat -- --ignored ::quick --test-threads=1

# All that docs/compatibility.md reports, against both brokers, and it rewrites that page. Wants a quiet machine.
compat: docs
	tests/install-tools
	cargo test --locked --test compat -- --ignored --skip ::quick --test-threads=1 --nocapture

# An hour of faults on three nodes under real clients, or OTTLA_CHAOS_MINUTES. Needs root on Linux, and iproute2.
chaos:
	cargo test --locked --test broker --config "target.'cfg(unix)'.runner='unshare --net --mount'" -- --ignored --nocapture chaos

# The simulated cluster under 10,000 seeds, or OTTLA_SEEDS, on every core. Optimized, with its assertions.
sim:
	OTTLA_SEEDS=$${OTTLA_SEEDS:-0..10000} cargo test --locked --lib no_faults \
	    $(addprefix --config profile.dev.package.ottla.,opt-level=2 debug=false incremental=false)

# Each of our parsers for SECONDS, within 512 MB. Try -j2.
FUZZ_TARGETS = frames batches codecs journal scram settings
SECONDS = 600
fuzz: $(FUZZ_TARGETS:%=fuzz-%)
fuzzer:
	cargo fuzz --version || cargo install --locked cargo-fuzz
	cp Cargo.lock fuzz
	cargo fuzz build --sanitizer none --codegen-units 16 --target-dir target/fuzz
fuzz-%: fuzzer
	mkdir -p target/fuzz/corpus/$*
	OTTLA_FUZZ=$* target/fuzz/*/release/parsers target/fuzz/corpus/$* -artifact_prefix=target/fuzz/$*- \
	    -max_total_time=$(SECONDS) -rss_limit_mb=512 -timeout=10 -verbosity=0 -print_final_stats=1

# Builds the image and runs the compose files. Needs root, kcat, curl, java, mvn, and Debian's podman, buildah, runc,
# netavark, aardvark-dns, iptables, podman-compose and debootstrap.
docker-test:
	tests/containers

# The release archive, in target/dist.
dist: NAME = ottla-$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-$(shell rustc --print host-tuple)
dist:
	cargo build --locked --release
	rm -rf target/dist
	mkdir -p target/dist/$(NAME)
	cp -r target/release/ottla README.md CHANGELOG.md LICENSE config docs target/dist/$(NAME)
	cd target/dist && tar -czf $(NAME).tar.gz $(NAME) && sha256sum $(NAME).tar.gz >$(NAME).tar.gz.sha256

# Beside Apache Kafka, in about two hours. Needs Linux, kcat, java, mvn and go. Try ARGS=--help.
bench:
	cargo bench --locked --bench compare -- $(ARGS)

# Regenerates the tables that docs/ takes from the code.
docs:
	OTTLA_UPDATE_DOCS=1 cargo test --locked --lib the_reference_page_is_current
