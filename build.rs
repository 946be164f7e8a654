//! Generates the protobuf types and the descriptors that reflection serves.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let public = protox::compile(["election.proto"], ["proto"])?;
    let mut generator = tonic_prost_build::configure()
        .build_transport(false)
        .build_server(false)
        .codec_path("crate::proto::codec::SmallBufferCodec");
    if env::var_os("CARGO_FEATURE_DAEMON").is_some() {
        let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("election.descriptors");
        fs::write(descriptors, public.encode_to_vec())?;
        generator.clone().compile_fds(protox::compile(["peer.proto"], ["proto"])?)?;

        // `/state` and `--json` show these with the API's field names.
        for message in ["Node", "Vote", "State", "Member", "Leadership", "Change", "VoterChange"] {
            generator = generator.message_attribute(message, "#[derive(serde::Serialize)]");
        }
        let role = r#"#[serde(serialize_with = "super::json::role")]"#;
        let seconds = |name| {
            format!(
                r#"#[serde(rename = "{name}_seconds", serialize_with = "super::json::seconds")]"#
            )
        };
        generator = generator
            .field_attribute("Vote.state", role)
            .field_attribute("State.role", role)
            .field_attribute("Member.round_trip", seconds("round_trip"))
            .field_attribute("Change.gap", seconds("gap"))
            .field_attribute("Change.time", r#"#[serde(serialize_with = "super::json::time")]"#)
            .build_server(true);
    }
    Ok(generator.compile_fds(public)?)
}
