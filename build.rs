fn main() {
    // These directories are compiled in, and cargo does not notice a new file in them by itself.
    println!("cargo::rerun-if-changed=matrix");
    println!("cargo::rerun-if-changed=recipes");
}
