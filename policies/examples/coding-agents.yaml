# Coding agents on a laptop, and everything that they start.
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata:
  name: coding-agents
spec:
  workloads:
    - tag: agent
    # By the name that starts them, since some are scripts or links to versioned files.
    - executable: claude
    - executable: claude.exe
    - executable: codex
    - executable: gemini
    - executable: copilot
    - executable: cursor-agent
    - executable: opencode
    - executable: opencode.exe
    - executable: openhands
    - executable: dcode
    # By the variable that they give their commands, however they were started themselves.
    # Not CLAUDECODE: editors also set that in a person's terminal.
    - env: AI_AGENT
    - env: CLAUDE_CODE_CHILD_SESSION
    - env: CODEX_THREAD_ID
    - env: GEMINI_CLI
    - env: COPILOT_CLI
    - env: CURSOR_AGENT
    - env: OPENCODE
  include: [baseline]
