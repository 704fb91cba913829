#!/usr/bin/env bash
# Builds an archive in dist/ for each OS/ARCH given. Go stamps in the version, from git.
set -euo pipefail
cd "$(dirname "$0")/../.."
export CGO_ENABLED=0

# The licence of Go and of each module that is linked in.
licences() {
	{
		echo "Go $(go env GOROOT)"
		go list -buildvcs=false -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/sluice | sort -u
	} | while read -r module folder; do
		printf '\n======== %s\n\n' "$module"
		find -L "$folder" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
	done
}

rm -rf dist
for target in "$@"; do
	export GOOS=${target%/*} GOARCH=${target#*/}
	mkdir -p dist/stage
	go build -buildvcs=true -trimpath -ldflags='-s -w' -o dist/stage/ ./cmd/sluice
	version=$(go version -m dist/stage/sluice* | awk '$1 == "mod" {print $3}')
	if [[ $version != v* ]]; then
		echo "The build has no version. Run this in a git clone." >&2
		exit 1
	fi
	licences >dist/stage/THIRD-PARTY.txt
	# Only what git tracks, so that no .env file is shipped.
	git ls-files -z README.md CHANGELOG.md 'LICENSE*' docs deployments ':!deployments/release' | tar --null -T - -cf - | tar -xf - -C dist/stage

	name=sluice_${version}_${GOOS}_$GOARCH
	mv dist/stage "dist/$name"
	if [[ $GOOS == windows ]]; then
		(cd dist && zip -qr "$name.zip" "$name")
	else
		tar -C dist --owner=0 --group=0 --numeric-owner -czf "dist/$name.tar.gz" "$name"
	fi
	rm -r "dist/$name"
	echo "$name"
done
(cd dist && shasum -a 256 sluice_* >SHA256SUMS)
