# For Debian 12 or later, as root or as a user with sudo. Only the steps that need root use it.

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

CHECK_PACKAGES := openssl redis-server
LAB_PACKAGES := e2fsprogs lz4 qemu-system-x86 squashfs-tools
TEST_PACKAGES := chromium curl docker-registry git jq nix-bin patchelf

# Two processes for each core, as tests spend much of their time waiting.
JOBS ?= $(shell n=$$(nproc); echo $$((n < 4 ? 2 * n : 8)))
PYTEST := "$(BIN)/python" -m pytest --quiet --numprocesses=$(JOBS) --dist=worksteal
# Tests start Goldcage hundreds of times, and it must not be compiled again for each.
unexport PYTHONDONTWRITEBYTECODE
COMPILE := "$(BIN)/python" -m compileall -q producers workers infra

ifneq ($(shell id -u),0)
comma := ,
KEPT := $(filter GOLDCAGE_% OTEL_% PIP_% %_proxy %_PROXY,$(.VARIABLES))
# Root leaves no caches in the checkout, where its owner could not remove them.
ROOT := sudo $(if $(KEPT),--preserve-env=$(subst $() ,$(comma),$(KEPT))) env \
	PYTHONDONTWRITEBYTECODE=1 PYTEST_ADDOPTS='-o cache_dir=/var/cache/goldcage/pytest' \
	HYPOTHESIS_STORAGE_DIRECTORY=/var/cache/goldcage/hypothesis
else
# Root runs `make check` as nobody where it can, so that a test which needs root fails for all.
AS_NOBODY := unshare --map-user=65534 --map-group=65534
NOT_ROOT = $(shell $(AS_NOBODY) test -w . 2>/dev/null && echo $(AS_NOBODY))
endif

# With these stand-ins, a package's service is neither started nor enabled.
NO_SERVICES := $(CURDIR)/infra/goldcage_infra/setup/no_services
APT := $(ROOT) env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
	-o "DPkg::Path=$(NO_SERVICES):/usr/sbin:/usr/bin:/sbin:/bin"
# One broken source makes `apt-get update` fail, though the others may have all that we need.
install = [ "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(1) 2>/dev/null | grep -cx installed)" \
	-ge $(words $(1)) ] || { echo "Installing $(1)"; $(APT) update; \
	$(APT) install --no-install-recommends $(1) >/dev/null; }

.NOTPARALLEL:
.PHONY: help setup demo check test test-full lint pytest test-tools lab docker test-firecracker \
	demo-firecracker bench-firecracker drill-firecracker chaos bench constraints

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-18s %s\n", $$1, $$2}' Makefile

setup: .venv/extras-all ## Install Goldcage with all its extras, runsc and the base image
	@$(ROOT) "$(BIN)/goldcage" setup

demo: .venv/extras-demo ## Run a handful of actions on the embedded fleet
	@$(ROOT) "$(BIN)/goldcage" setup
	@$(ROOT) "$(BIN)/python" examples/demo.py

check: lint ## Lint, then run every test that needs only Redis; needs no root
	@$(call install,$(CHECK_PACKAGES))
	@$(COMPILE)
	$(NOT_ROOT) $(PYTEST) --tier=check

test: check test-tools ## Check, then test every feature on real sandboxes, Firecracker included
	$(ROOT) $(PYTEST) --tier=setup

test-full: lint test-tools ## Run every test, the slow ones and the whole lab included
	$(ROOT) $(PYTEST) --tier=full
	$(MAKE) test-firecracker drill-firecracker

lint: .venv/extras-test ## Check style, types, the layers' imports and the AWS template
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/cfn-lint" infra/fleet.yaml

pytest: test-tools ## Run the tests that ARGS name, as root and one at a time
	$(ROOT) "$(BIN)/python" -m pytest $(ARGS)

test-tools: .venv/extras-test setup lab docker
	@$(call install,$(CHECK_PACKAGES) $(TEST_PACKAGES))
	@command -v npm >/dev/null || { $(call install,npm); }
	@$(COMPILE)

lab: .venv/extras-test
	@$(call install,$(LAB_PACKAGES))

# Installing Debian's Docker would remove Docker's own packages, on a host that has those.
docker:
	@command -v dockerd >/dev/null || [ -x /usr/sbin/dockerd ] || $(call install,docker.io)

test-firecracker: lab setup ## Run the whole high-risk suite on real Firecracker
	$(ROOT) "$(BIN)/python" -m tests.lab test

demo-firecracker: lab setup ## Watch a high-risk job run, with or without KVM
	@$(ROOT) "$(BIN)/python" -m tests.lab demo

drill-firecracker: lab setup ## Run `goldcage drill` on real Firecracker
	$(ROOT) "$(BIN)/python" -m tests.lab run "$(BIN)/python" -m goldcage_infra drill --risk high

bench-firecracker: lab setup ## Measure Firecracker's boot, restore and memory
	$(ROOT) "$(BIN)/python" -m tests.lab bench

chaos: .venv/extras-test setup ## Send 5,000 jobs through a fleet while breaking it, and check that none is lost
	$(ROOT) "$(BIN)/python" -m tests.system.chaos $(ARGS)

bench: .venv/extras-test setup docker ## Measure speed and memory beside the baselines
	$(ROOT) "$(BIN)/python" -m benchmarks $(ARGS)

constraints: .venv/extras-test ## Pin the versions that are now in .venv
	{ head -n 1 constraints.txt; "$(BIN)/pip" freeze --exclude-editable; } > constraints.new
	mv constraints.new constraints.txt

# Each of these holds the ones before it, and so marks them installed too.
.venv/extras-demo: EXTRAS := worker,gateway
.venv/extras-all: EXTRAS := all
.venv/extras-all: HOLDS := .venv/extras-demo
.venv/extras-test: EXTRAS := all,test
.venv/extras-test: HOLDS := .venv/extras-demo .venv/extras-all
.venv/extras-demo .venv/extras-all .venv/extras-test: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(call install,python3-venv)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Goldcage needs Python \
	3.11 or later; name one with PYTHON=")'
	@[ -x .venv/bin/pip ] || $(PYTHON) -m venv .venv
	@echo "Installing the Python packages into .venv"
	@"$(BIN)/python" -m pip install --quiet --disable-pip-version-check \
		--constraint constraints.txt --editable '.[$(EXTRAS)]'
	@$(COMPILE)
	@touch $@ $(HOLDS)
