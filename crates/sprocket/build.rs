//! Finds the commit for `sprocket --version`.

#[path = "build/commit.rs"]
mod commit;

fn main() {
    let commit::Found { commit, watched } = commit::find(".".as_ref());
    // A name that begins with `SPROCKET_` would be taken for a setting under `cargo run`.
    println!("cargo::rustc-env=BUILT_FROM_COMMIT={}", commit.as_deref().unwrap_or("unknown"));
    // Without any such line, Cargo would watch every file of the crate.
    println!("cargo::rerun-if-changed=build.rs");
    for path in watched {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}
