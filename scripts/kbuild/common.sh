# shellcheck shell=bash
# What the module's build needs of a kernel and of this machine. Source it; don't run it.
# A check that fails prints the cause and its fix, and ends the script.

SOURCE=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
OLDEST_SERIES=7.2
# Where the Rust files that were made for DKMS are kept, in a directory for each kernel.
# shellcheck disable=SC2034 # for the scripts that source this
SYSTEM_CACHE=/var/cache/smc_rs
# A caller sets this to the command that tries the build again.
retry=''

say() { printf 'smc_rs: %s\n' "$*" >&2; }

# refuse CAUSE [FIX]
refuse() {
	say "$1"
	[ -z "${2:-}" ] || say "fix: $2"
	exit 1
}

# refuse_until CAUSE COMMAND: for a cause that the command removes.
refuse_until() { refuse "$1" "$2${retry:+ && $retry}"; }

has_command() { command -v "$1" >/dev/null; }

is_offered() { has_command apt-cache && [ -n "$(apt-cache show "$1" 2>/dev/null)" ]; }

# open_kernel RELEASE CONFIG: sets what the checks go by. The file need not exist.
open_kernel() {
	release=$1 config=$2
	series=$(grep -oE '^[0-9]+\.[0-9]+' <<<"$release")
}

# open_headers KDIR
open_headers() {
	local name=$1/include/generated/utsrelease.h
	if [ ! -r "$1/.config" ] || [ ! -r "$name" ]; then
		refuse "$1 is not a built kernel's directory, nor its headers"
	fi
	kdir=$(realpath -- "$1")
	open_kernel "$(cut -d'"' -f2 "$name")" "$kdir/.config"
	toolchain=()
	! is_set CC_IS_CLANG || toolchain+=("LLVM=${LLVM:-1}")
}

is_set() { grep -qx "CONFIG_$1=y" "$config"; }

setting() { sed -n "s/^CONFIG_$1=\"\(.*\)\"$/\1/p" "$config"; }

is_debian_13() { grep -qsx VERSION_CODENAME=trixie /etc/os-release; }

newer_kernel() {
	if is_debian_13; then
		local flavour
		flavour=$(dpkg --print-architecture)
		# Some arm64 machines work only with 16 KiB pages.
		[[ $(uname -r) != *-arm64-16k ]] || flavour=arm64-16k
		echo "with trixie-backports among apt's sources, run 'sudo apt update && sudo apt install" \
			"-t trixie-backports linux-image-$flavour linux-headers-$flavour', and reboot"
	else
		echo "boot Linux $OLDEST_SERIES or later, built with Rust"
	fi
}

# check_kernel FIX: whether smc_rs could run on it at all.
check_kernel() {
	local line alternative='' missing=()
	if ! printf '%s\n' "$OLDEST_SERIES" "$series" | sort --version-sort --check=quiet; then
		refuse "Linux $release is older than $OLDEST_SERIES" "$1"
	fi
	[ -r "$config" ] || return 0
	while read -r line; do
		case $line in
		"# or "*) alternative=${line#"# or "} ;;
		CONFIG_*)
			grep -qxF -e "$line" -e "${alternative:-$line}" "$config" || missing+=("$line")
			alternative=''
			;;
		esac
	done <"$SOURCE/.config.fragment"
	! is_set SMC || missing+=("CONFIG_SMC=m or n")
	[ ${#missing[@]} = 0 ] || refuse "Linux $release lacks ${missing[*]}" "$1"
}

ships_rust_files() { [ -e "$kdir/rust/libkernel.rmeta" ]; }

# rust_files_in CACHE: where that cache keeps this kernel's. Debian may build one release twice.
rust_files_in() {
	local facts=("$config" "$kdir"/{Module.symvers,include/generated/utsversion.h})
	echo "$1/$release/$({ echo "$kdir" && cat "${facts[@]}" 2>/dev/null; } | sha256sum | cut -c1-12)"
}

# Sets `rustc`. Its version is part of every Rust symbol, so only the kernel's own will do.
find_rustc() {
	local wanted version found=''
	wanted=$(setting RUSTC_VERSION_TEXT)
	version=$(cut -d' ' -f2 <<<"$wanted")
	for rustc in ${RUSTC:+"$RUSTC"} $(type -aP rustc "rustc-${version%.*}"); do
		[ "$("$rustc" --version 2>/dev/null)" != "$wanted" ] || return 0
		found=${found:-$("$rustc" --version 2>/dev/null || true)}
	done
	local cause="Linux $release needs $wanted, but this machine has ${found:-no rustc}"
	if [[ $wanted == *"source tarball"* ]] && is_offered "rustc=$version*"; then
		local packages=(rustc rust-src libstd-rust-dev cargo)
		refuse_until "$cause" "sudo apt install $(printf "'%s=$version*' " "${packages[@]}" | sed 's/ $//')"
	fi
	refuse "$cause" "put that rustc on root's PATH${retry:+, and run: $retry}"
}

# check_tools module|rust-files: whether this machine can build that.
check_tools() {
	local missing=() tool
	find_rustc
	has_command "${BINDGEN:-bindgen}" || missing+=(bindgen)
	! is_set DEBUG_INFO_BTF || has_command "${PAHOLE:-pahole}" || missing+=(pahole)
	if [ "$1" = rust-files ]; then
		for tool in bc bison flex gcc perl; do
			has_command "$tool" || missing+=("$tool")
		done
		has_command xz || missing+=(xz-utils)
		[ -e /usr/include/stdio.h ] || missing+=(libc6-dev)
		[ -e "${RUST_LIB_SRC:-$("$rustc" --print sysroot)/lib/rustlib/src/rust/library}/core" ] ||
			missing+=("rust-src=$("$rustc" --version | cut -d' ' -f2)*")
	fi
	[ ${#missing[@]} != 0 ] || return 0
	local cause="the build for Linux $release needs ${missing[*]%=*}"
	has_command apt || refuse "$cause" "install that${retry:+, and run: $retry}"
	refuse_until "$cause" "sudo apt install$(printf ' %q' "${missing[@]}")"
}

# Sets `source_package`, `source_version` and `tarball`, and says whether that file is the source of
# this very kernel. One package serves all of a series, so it may be another point release's.
find_source() {
	source_package=linux-source-$series
	source_version=$(sed -n 's/.* Debian \([^ ]*\) .*/\1/p' "$kdir"/include/generated/uts*.h)
	tarball=${LINUX_TARBALL:-/usr/src/$source_package.tar.xz}
	[ -r "$tarball" ] || return 1
	[ -n "${LINUX_TARBALL:-}" ] ||
		[ "$(dpkg-query -Wf '${Version}' "$source_package" 2>/dev/null)" = "${source_version:-?}" ]
}

refuse_without_source() {
	local cause="the headers of Linux $release lack Rust's files, and"
	if [ -n "${LINUX_TARBALL:-}" ] || [ -z "$source_version" ]; then
		refuse "$cause there is no source to make them from" \
			"install the package that has rust/libkernel.rmeta, or set LINUX_TARBALL to its source"
	elif is_offered "$source_package=$source_version"; then
		refuse_until "$cause $source_package $source_version is not installed to make them from" \
			"sudo apt install --reinstall $source_package=$source_version"
	fi
	refuse "$cause apt does not offer $source_package $source_version to make them from" \
		"$(newer_kernel)"
}
