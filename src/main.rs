fn main() -> std::process::ExitCode {
    agentlab::main()
}
