//! `docs/testing.md` quotes examples that CI runs.

use std::path::Path;

use super::TestResult;

#[test]
fn the_manual_has_every_example_whole_and_as_it_is_run() -> TestResult {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    let manual = std::fs::read_to_string(docs.join("testing.md"))?;
    let mut count = 0;
    for file in std::fs::read_dir(docs.join("examples/testing"))? {
        let path = file?.path();
        if path.is_file() {
            let example = std::fs::read_to_string(&path)?.replace("# Its tests.", "// Its tests.");
            for part in example.split("// Its tests.") {
                assert!(manual.contains(&format!("\n{}\n```\n", part.trim())), "the manual differs from {path:?}");
            }
            count += 1;
        }
    }
    assert_eq!(count, 6);
    Ok(())
}
