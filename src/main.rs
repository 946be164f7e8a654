//! The `electd` command.

fn main() -> std::process::ExitCode {
    electd::cli::main()
}
