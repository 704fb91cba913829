#!/usr/bin/env bash
# Checks this machine's archive in dist/, and then "go install" from a fresh clone:
# each must report the same version, and do what the README says.
set -euo pipefail
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

(cd dist && shasum -a 256 --quiet -c SHA256SUMS)
tar -xzf dist/sluice_*_"$(go env GOOS)_$(go env GOARCH)".tar.gz -C "$scratch"
unpacked=$(echo "$scratch"/sluice_*)
version=$(basename "$unpacked" | cut -d_ -f2)

git clone -q . "$scratch/clone"
(cd "$scratch/clone" && GOBIN="$scratch/installed" go install -buildvcs=true ./cmd/sluice)

for program in "$unpacked/sluice" "$scratch/installed/sluice"; do
	said=$("$program" version)
	if [[ $said != "sluice $version" ]]; then
		echo "$program says \"$said\", and the archive is $version. Commit everything, and run make dist again." >&2
		exit 1
	fi
	README_BINARY=$program SLUICE_TEST_NO_SKIP=1 go test -count=1 -run TestTheReadmesCommands ./e2e
done
echo "Both are $version."
