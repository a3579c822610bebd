# For .forgejo/workflows/agentlab.yml. The runner needs Node and git, and either agentlab or Rust.
# Set the repository variables AGENTLAB_ROOT (the id that `agentlab trust` shows), and AGENTLAB_SOURCE and
# AGENTLAB_REVISION (the git address and the commit of agentlab to build).
name: agentlab
# Not `pull_request`, which would run this file as the branch has it. Nothing of the branch is executed here.
on: pull_request_target
jobs:
  policy:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Install agentlab
        env:
          SOURCE: ${{ vars.AGENTLAB_SOURCE }}
          REVISION: ${{ vars.AGENTLAB_REVISION }}
        run: command -v agentlab || (cd / && cargo install --locked --git "$SOURCE" --rev "$REVISION" --bin agentlab)
      - name: Check the branch
        env:
          AGENTLAB_ROOT: ${{ vars.AGENTLAB_ROOT }}
          NUMBER: ${{ github.event.pull_request.number }}
          BASE: ${{ github.base_ref }}
          BRANCH: ${{ github.head_ref }}
        run: |
          git fetch --no-tags origin "refs/pull/$NUMBER/head"
          agentlab check --base "origin/$BASE" --head FETCH_HEAD --branch="$BRANCH" --format text
