# Sourced from the repository root by the scripts that build for other machines. They run on x86-64 Linux.

tools=${EINJIT_TOOLS:-$PWD/target/tools}
# Another Rust may build here, which would make the usual folder start again each time.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}/cross CARGO_PROFILE_DEV_DEBUG=false

# need PROGRAM PACKAGE...: installs Debian's packages, unless the program is there.
need() {
    command -v "$1" >/dev/null && return
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${@:2}" >/dev/null
}

# use_target TRIPLE: makes `cargo` build for that machine. Without a standard library from `rustup target add`, it
# takes a Rust from conda-forge, and builds the library from source where that has none.
use_target() {
    export CARGO_BUILD_TARGET=$1
    unset CARGO_UNSTABLE_BUILD_STD
    has_library && return
    if [ ! -e "$tools/rust/complete" ]; then
        command -v micromamba >/dev/null || {
            echo "run \`rustup target add $1\`, or install micromamba" >&2
            exit 1
        }
        rm -rf "$tools/rust"
        micromamba create --yes --quiet --prefix "$tools/rust" --channel conda-forge \
            {rust,rust-src,rust-std-aarch64-apple-darwin}=1.96
        touch "$tools/rust/complete"
    fi
    export PATH=$tools/rust/bin:$PATH CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
    has_library || export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_unwind
}

has_library() {
    compgen -G "$(rustc --print target-libdir --target "$CARGO_BUILD_TARGET")/libstd-*.rlib" >/dev/null
}

use_windows() {
    need x86_64-w64-mingw32-gcc gcc-mingw-w64-x86-64-win32
    use_target x86_64-pc-windows-gnu
    # Cargo builds the library, but not the two objects that every program starts and ends with.
    local name folder=$(rustc --print target-libdir --target "$CARGO_BUILD_TARGET")
    for name in rsbegin rsend; do
        [ -e "$folder/$name.o" ] && continue
        mkdir -p "$folder"
        rustc --target "$CARGO_BUILD_TARGET" --emit obj -o "$folder/$name.o" \
            "$(rustc --print sysroot)/lib/rustlib/src/rust/library/rtstartup/$name.rs"
    done
}

# test_emulated [--quick | ARGUMENTS OF CARGO TEST]: leaves out the tests that the array `skipped` names.
test_emulated() {
    if [ "${1:-}" = --quick ]; then
        CARGO_PROFILE_DEV_OPT_LEVEL=0 cargo run --locked --no-default-features --features cli -- \
            selftest tests/differential/cases/*.ein
        return
    fi
    [ $# != 0 ] || cargo run --locked --no-default-features --features cli -- selftest --cases 100
    [[ " $* " == *" -- "* ]] || set -- "$@" --
    cargo test --locked --no-default-features --features cli --no-fail-fast "$@" ${skipped[@]+"${skipped[@]/#/--skip=}"}
}
