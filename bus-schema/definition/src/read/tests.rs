use super::*;
use crate::{Kind, RuleOutcome, Scope};

fn read(text: &str) -> Result<Loaded, Problems> {
    let read_file = |path: &str| match path {
        "prompt.md" => Ok("Like {\"a\": {\"b\": 1}}.\n{{ documnet }}".to_owned()),
        _ => Err("no such file".to_owned()),
    };
    load(text, &read_file, &|_| false)
}

fn errors(text: &str) -> Vec<String> {
    let problems = read(text).err().expect("the definition is broken").0;
    problems.iter().map(|it| format!("{}:{}: {} | {}", it.file, it.line, it.message, it.help)).collect()
}

const SMALL: &str = "name: m
agents:
  a:
    contract: {schema_version: 1.10}
    rules: [{output: {country: no, switch: on, zip: 007, n: 1.5, ok: true}}]
workflows:
  w: {steps: {s: {agent: a}}}
";

#[test]
fn scalars_stay_as_typed() {
    let mesh = read(SMALL).unwrap().mesh;
    let role = &mesh.roles["a"];
    assert_eq!(role.contract.schema_version.as_deref(), Some("1.10"));
    let Kind::Rules(rules) = &role.kind else { panic!() };
    let RuleOutcome::Output { output, .. } = &rules[0].outcome else { panic!() };
    let expected = r#"{"country":"no","switch":"on","zip":"007","n":1.5,"ok":true}"#;
    assert_eq!(output.evaluate(&Scope::default()).unwrap().text(), expected);
}

#[test]
fn a_stored_source_compiles_to_the_same_hash_and_holds_no_comment() {
    let mesh = read(&format!("# key: secret\n{}", SMALL.replace('\n', "\r\n"))).unwrap().mesh;
    let stored = serde_json::to_string(&mesh.source).unwrap();
    assert!(!stored.contains("secret"));
    assert_eq!(serde_json::from_str::<Source>(&stored).unwrap().compile().unwrap().hash, mesh.hash);
    assert_eq!(read(SMALL).unwrap().mesh.hash, mesh.hash);
    assert_ne!(read(&SMALL.replace("1.5", "2.5")).unwrap().mesh.hash, mesh.hash);
}

#[test]
fn every_error_is_reported_at_once_with_its_line_and_advice() {
    let found = errors(
        r#"name: m
models: {default: {name: x}}
agents:
  writer:
    llm: {prompt_file: prompt.md}
    concurency: 3
    timeout: 15
  judge:
    contract: {required_context: {text: {type: string}}, failure_modes: [unsure]}
    rules: [{when: torque > 60, output: 1}]
workflows:
  w:
    steps:
      one: {agent: writer, with: {document: "{{ steps.two }}"}}
      two: {agent: judge, needs: [one], on_failure: {unsur: human}}
      three: {agent: writr, with: {a: "{{ steps.tow }}", b: "{{ inptu }}"}}
      three: {agent: writer}
"#,
    );
    let expected = [
        "mesh.yaml:6: unknown key `concurency` in an agent | did you mean `concurrency`?",
        "mesh.yaml:7: expected a duration",
        "mesh.yaml:10: expected exactly one {{ … }}",
        "mesh.yaml:14: steps wait in a cycle",
        "mesh.yaml:15: ERR_CONTEXT_MISSING_TEXT",
        "mesh.yaml:15: steps wait in a cycle",
        "mesh.yaml:15: the agent declares no failure mode `unsur` | did you mean `unsure`?",
        "mesh.yaml:16: unknown agent `writr` | did you mean `writer`?",
        "mesh.yaml:16: unknown name `inptu` | did you mean `input`?",
        "mesh.yaml:16: unknown step `tow`",
        "mesh.yaml:17: `three` is repeated",
        "prompt.md:2: unknown name `documnet`: no step passes it to `writer` | did you mean `document`?",
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn common_yaml_slips_name_their_cause() {
    assert!(errors("")[0].contains("empty"));
    assert!(errors("name: [m\nagents:")[0].contains("not valid YAML"));
    assert!(errors(&SMALL.replace("{agent: a}", "{agent: a, with: {x: {{ input }} }}"))[0].contains("quote it"));
}

#[test]
fn anchors_merge_and_cannot_explode() {
    let merged = SMALL.replace(
        "  a:\n",
        "  b: &base {replicas: 3, concurrency: 2, external: true}\n  c: {<<: *base, replicas: 4}\n  a:\n",
    );
    let role = &read(&merged).unwrap().mesh.roles["c"];
    assert_eq!((role.replicas, role.concurrency), (4, 2));

    let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    assert!(errors(&format!("a0: &a0 x\n{}", levels.collect::<String>()))[0].contains("4 MiB"));
}

#[test]
fn an_expression_in_another_syntax_is_a_warning() {
    for (value, warning) in [("input.size", "is plain text"), ("${{ input.size }}", "stays in the text")] {
        let steps = format!("{{s: {{agent: a, with: {{size: '{value}'}}}}}}");
        let loaded = read(&format!("name: m\nagents: {{a: {{external: true}}}}\nworkflows: {{w: {{steps: {steps}}}}}"));
        assert!(loaded.unwrap().warnings.iter().any(|it| it.message.contains(warning)), "{value}");
    }
}

#[test]
fn an_unset_variable_is_a_warning() {
    let loaded =
        read(&format!("{SMALL}models:\n  m:\n    name: ${{MODEL}}\n    base_url: ${{URL:-http://localhost}}")).unwrap();
    assert_eq!(loaded.warnings.iter().map(|it| it.message.as_str()).collect::<Vec<_>>(), ["${MODEL} is not set"]);
}

#[test]
fn a_step_reads_only_what_its_source_promises() {
    let reading = |expression: &str| {
        let schema = "{type: object, required: [total, buyer], properties: {note: {}, buyer: {required: [name]}}}";
        format!(
            "name: m\nagents: {{a: {{external: true, contract: {{output_structure: {schema}}}}}}}\nworkflows: {{w: {{steps: {{s: {{agent: a}}}}, output: '{{{{ {expression} }}}}'}}}}"
        )
    };
    assert!(
        errors(&reading("steps.s.totl"))[0].ends_with("`a` does not promise the field `totl` | did you mean `total`?")
    );
    assert!(errors(&reading("steps.s[\"buyer\"].age"))[0].contains("`buyer.age`"));
    for (expression, warnings) in
        [("steps.s.buyer.name.first", 0), ("steps.s.note", 1), ("steps.s.other | default(1)", 0)]
    {
        assert_eq!(read(&reading(expression)).unwrap().warnings.len(), warnings, "{expression}");
    }
}

#[test]
fn the_editors_schema_takes_every_example_and_has_every_key() {
    let (home, schema) =
        (std::path::Path::new(env!("CARGO_MANIFEST_DIR")), serde_json::from_str(crate::JSON_SCHEMA).unwrap());
    let (schema, files) = (crate::Schema::compile(schema).unwrap(), |folder| {
        std::fs::read_dir(home.join(folder)).unwrap().map(|it| it.unwrap().path())
    });
    let check = |text: &str| {
        let json = Reader::new(&|_| Err(String::new()), &|_| true).json(&yaml::parse(text).ok().unwrap());
        schema.check(&agentmesh_messages::Json::of(&json))
    };
    files("../../examples").for_each(|it| check(&std::fs::read_to_string(it.join("mesh.yaml")).unwrap()).unwrap());
    assert!(check(SMALL).is_ok() && check(&SMALL.replace("agent: a", "agnet: a")).is_err());
    for file in files("src/read").filter(|it| !it.ends_with("skills.rs") && !it.ends_with("tests.rs")) {
        let source = std::fs::read_to_string(file).unwrap();
        for key in [".get(\"", ".entry(\""]
            .iter()
            .flat_map(|call| source.split(call).skip(1))
            .filter_map(|it| it.split('"').next())
        {
            assert!(crate::JSON_SCHEMA.contains(&format!("\"{key}\": ")), "the schema lacks `{key}`");
        }
    }
}
