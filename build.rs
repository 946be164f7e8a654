//! Generates the protobuf types and the descriptors that reflection serves.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let public = protox::compile(["election.proto"], ["proto"])?;
    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("election.descriptors");
    fs::write(descriptors, public.encode_to_vec())?;
    for files in [public, protox::compile(["peer.proto"], ["proto"])?] {
        tonic_prost_build::configure()
            .build_transport(false)
            .codec_path("crate::proto::SmallBufferCodec")
            .compile_fds(files)?;
    }
    Ok(())
}
