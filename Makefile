# For Debian 12 or later, as root or as a user with sudo. Only the steps that need root use it.

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

# The tests also cover Debian's own runsc, beside the newer one that `goldcage setup` fetches.
PACKAGES := git runsc
LAB_PACKAGES := e2fsprogs lz4 qemu-system-x86 squashfs-tools
TEST_PACKAGES := chromium curl nix-bin openssl patchelf

ifneq ($(shell id -u),0)
comma := ,
KEPT := $(filter GOLDCAGE_% OTEL_% PIP_% %_proxy %_PROXY,$(.VARIABLES))
# Root leaves no caches in the checkout, where its owner could not remove them.
ROOT := sudo $(if $(KEPT),--preserve-env=$(subst $() ,$(comma),$(KEPT))) env \
	PYTHONDONTWRITEBYTECODE=1 PYTEST_ADDOPTS='-o cache_dir=/var/cache/goldcage/pytest' \
	HYPOTHESIS_STORAGE_DIRECTORY=/var/cache/goldcage/hypothesis
endif

# One broken source makes `apt-get update` fail, though the others may have all that we need.
APT := $(ROOT) env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300
install = [ "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(1) 2>/dev/null | grep -cx installed)" \
	-ge $(words $(1)) ] || { echo "Installing $(1)"; $(APT) update; \
	$(APT) install --no-install-recommends $(1) >/dev/null; }

.NOTPARALLEL:
.PHONY: help setup demo test lint pytest lab test-firecracker demo-firecracker bench-firecracker \
	drill-firecracker docker chaos bench constraints

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-18s %s\n", $$1, $$2}' Makefile

setup: .venv/installed ## Install the system packages, .venv, runsc and the base image
	@$(call install,$(PACKAGES))
	@$(ROOT) "$(BIN)/goldcage" setup

demo: setup ## Run a handful of actions on the embedded fleet
	@$(ROOT) "$(BIN)/python" examples/demo.py

test: setup lint pytest test-firecracker ## Run every check and test

lint: .venv/installed ## Check style, types, the layers' imports and the AWS template
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/cfn-lint" infra/fleet.yaml

pytest: setup lab docker ## Run the tests that need no virtual machine; ARGS go to pytest
	@$(call install,$(TEST_PACKAGES))
	$(ROOT) "$(BIN)/python" -m pytest $(ARGS)

lab:
	@$(call install,$(LAB_PACKAGES))

# Installing Debian's Docker would remove Docker's own packages, on a host that has those.
docker:
	@command -v dockerd >/dev/null || [ -x /usr/sbin/dockerd ] || $(call install,docker.io)

test-firecracker: setup lab ## Run the tests on real Firecracker
	$(ROOT) "$(BIN)/python" -m tests.lab test

demo-firecracker: setup lab ## Watch a high-risk job run, with or without KVM
	@$(ROOT) "$(BIN)/python" -m tests.lab demo

drill-firecracker: setup lab ## Run `goldcage drill` on real Firecracker
	$(ROOT) "$(BIN)/python" -m tests.lab run "$(BIN)/python" -m goldcage_infra drill --risk high

bench-firecracker: setup lab ## Measure Firecracker's boot, restore and memory
	$(ROOT) "$(BIN)/python" -m tests.lab bench

chaos: setup ## Send 5,000 jobs through a fleet while breaking it, and check that none is lost
	$(ROOT) "$(BIN)/python" -m tests.system.chaos $(ARGS)

bench: setup docker ## Measure speed and memory beside the baselines
	$(ROOT) "$(BIN)/python" -m benchmarks $(ARGS)

constraints: .venv/installed ## Pin the versions that are now in .venv
	{ head -n 1 constraints.txt; "$(BIN)/pip" freeze --exclude-editable; } > constraints.new
	mv constraints.new constraints.txt

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(call install,python3-venv)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Goldcage needs Python \
	3.11 or later; name one with PYTHON=")'
	@[ -x .venv/bin/pip ] || $(PYTHON) -m venv .venv
	@echo "Installing the Python packages into .venv"
	@"$(BIN)/python" -m pip install --quiet --disable-pip-version-check \
		--constraint constraints.txt --editable '.[all,test]'
	@"$(BIN)/python" -m compileall -q producers workers infra
	@touch $@
