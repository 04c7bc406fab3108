#!/usr/bin/env bash
# Lints the hosted workflows. actionlint hands their commands to shellcheck.
set -euo pipefail
cd "$(dirname "$0")/../.."
. scripts/platforms/common.sh
tools=$PWD/build/platforms/workflow
conda_packages "$tools" actionlint shellcheck
"$tools/bin/actionlint" -shellcheck "$tools/bin/shellcheck" .github/workflows/*.yml
echo "actionlint has no complaint."
