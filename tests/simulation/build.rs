//! Generates the types that `wire` needs.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../../proto");
    Ok(prost_build::compile_fds(protox::compile(["peer.proto"], ["../../proto"])?)?)
}
