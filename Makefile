PYTHON ?= python3
IMAGE ?= imagenorm:0.3.0
BIN := .venv/bin
UV := .uv/bin/uv

# TFX's own wheels need glibc 2.39; see docs/install.md.
VARIANT ?= $(shell $(PYTHON) -c "import platform as p; n, v = p.libc_ver(); \
	old = n == 'glibc' and p.machine() == 'x86_64' and tuple(map(int, v.split('.')[:2])) < (2, 39); \
	print('older-glibc' if old else 'upstream')")
LOCK := locks/$(VARIANT).txt

.PHONY: install demo test test-fast test-heavy test-systems docs gallery lint bench bench-memory bench-serving locks components

install: .venv/installed-$(VARIANT)

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet "uv>=0.9"

.venv/installed-$(VARIANT): $(LOCK) pyproject.toml | $(UV)
	@test $(VARIANT) = upstream || $(PYTHON) -c "import sys; sys.exit(sys.version_info >= (3, 12) and \
		'With glibc older than 2.39, TFX needs Python 3.10 or 3.11: make install PYTHON=python3.11')"
	$(UV) venv --quiet --allow-existing --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" .venv
	$(UV) pip sync --quiet --python .venv --compile-bytecode $(LOCK)
	$(UV) pip install --quiet --python .venv --no-deps --no-build-isolation --editable .
	@rm -f .venv/installed-* && touch $@

demo: install
	$(BIN)/python pipeline/demo.py build/demo

test: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-fast: install
	$(BIN)/pytest -n 2 -m "not (pipeline or heavy or systems)" $(ARGS)

# keras-hub needs an older Keras. The next `make install` brings the locked one back.
test-heavy: install
	@rm .venv/installed-*
	grep -v '^keras==' $(LOCK) | $(UV) pip install --quiet --python .venv --constraint - --group heavy
	$(BIN)/pytest -m heavy $(ARGS)

# Needs Linux, Go, `ip`, and `minio` on PATH (conda-forge's minio-server). Prism and Beam's workers listen on every
# interface, so the tests run in a network namespace of their own, which has loopback alone.
PRIVATE := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh
test-systems: install build/tools/prism
	$(UV) pip install --quiet --python .venv --constraint $(LOCK) --group systems
	PATH="$(CURDIR)/build/tools:$$PATH:/usr/sbin" $(PRIVATE) $(BIN)/pytest -m systems $(ARGS)

BEAM_VERSION = $(shell sed -n 's/^apache-beam==\([0-9.]*\).*/\1/p' $(LOCK) | tail -1)
build/tools/prism: $(LOCK)
	GOBIN="$(CURDIR)/build/tools" go install github.com/apache/beam/sdks/v2/go/cmd/prism@v$(BEAM_VERSION)
	@touch $@

docs: install
	$(UV) pip install --quiet --python .venv --constraint $(LOCK) --group docs
	$(BIN)/mkdocs build --strict --site-dir build/manual

gallery: install
	$(BIN)/python configs/fields/pictures.py docs/fields

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# An installed package has its bytecode, which PYTHONDONTWRITEBYTECODE would keep from a checkout.
bench: install
	$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/speed.py $(ARGS)

bench-memory: install
	$(BIN)/python benchmarks/memory.py $(ARGS)

bench-serving: install
	$(BIN)/python benchmarks/serving.py

components: install
	$(BIN)/python -m imagenorm.tfx.kubeflow.standalone components $(IMAGE)

COMPILE := $(UV) pip compile pyproject.toml --quiet --all-extras --group dev --no-annotate --python-version 3.10 \
	--universal --custom-compile-command "make locks"
locks: | $(UV)
	$(COMPILE) --output-file locks/upstream.txt
	$(COMPILE) --override src/imagenorm/older-glibc.txt --output-file locks/older-glibc.txt
