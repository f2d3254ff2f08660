//! The hook, as an agent starts it before each tool call.

use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{command, race, slower, time};

/// A part of a long script. `#` is replaced by the part's number, so that each has its own variables and files.
const PART: &str = r#"name_#="web-$RANDOM"
check_#() { docker inspect "$1" | grep -q running; }
if check_# "$name_#"; then echo "up: $(date)" >> log-#; else docker compose up -d; fi
cat > notes-#.md <<EOF
Don't run docker rm on $name_#
EOF
for file in a b c; do cp "$file" "backup/$file.#"; done
"#;

pub fn measure() {
    let hook = Path::new(&std::env::var("HOME").unwrap()).join(".dual/bin/dual");
    let run = |program: &Path, arguments: &[&str], event: &str| {
        time(command(program, arguments).stdin(File::open(event).unwrap()).stdout(Stdio::null()))
    };
    let judge = |event: &str| run(&hook, &["hook", "claude"], event);
    let line = |text: &str| json!({ "command": text });
    for (what, tool, input) in [
        ("an ordinary line", "Bash", line("cd src && npm test -- --watch=false 2>&1 | tail -30")),
        ("a line that calls docker", "Bash", line("docker compose logs --tail 50 db | grep -i error")),
        ("a file tool's write", "Write", json!({ "file_path": "src/app.js", "content": "x".repeat(4000) })),
    ] {
        write_event("../event.json", tool, &input);
        let times = race((50, 20), [&|| judge("../event.json"), &|| run("/bin/cat".as_ref(), &[], "../event.json")]);
        slower(&format!("The hook, on {what}"), "`cat`", times, 2.0);
    }
    for (file, parts) in [("../short.json", 100), ("../long.json", 1000)] {
        let script: String = (0..parts).map(|number| PART.replace('#', &number.to_string())).collect();
        write_event(file, "Bash", &line(&script));
    }
    let times = race((9, 1), [&|| judge("../long.json"), &|| judge("../short.json")]);
    slower("The hook, on a script of 7,000 lines", "700 lines", times, 11.0);
}

fn write_event(file: &str, tool: &str, input: &Value) {
    let event = json!({ "hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input });
    std::fs::write(file, event.to_string()).unwrap();
}
