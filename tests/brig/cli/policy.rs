use crate::support::World;

#[test]
fn policies_are_made_bound_and_removed() {
    let mut world = World::new();
    world.set("EDITOR", "true");
    world.profile("inline", "kind: shell\npolicy: [corp]\n");
    world.write(".config/brig/policies/z.json", r#"{"apiVersion": "brig.sh/v1alpha1", "name": "docs", "desc": "Docs", "egress": {"default": "allow"}}"#);
    world
        .transcript()
        .run(
            "BRIG_POLICY_DIR=none BRIG_PROFILE_DIR=none brig policy ls
            brig policy create corp
            EDITOR='sed -i \"s/# - /- /\"' brig policy edit corp
            brig policy show corp
            brig policy show --json docs
            brig policy create corp
            brig policy create docs --force
            brig policy create no
            brig policy create 123
            brig policy create attachments
            brig policy show crop
            brig policy check claude
            brig policy attach corp claude
            brig -q policy attach corp claude
            brig -q policy attach -n docs docs claude
            brig -q policy attach docs host
            brig policy attach corp inline
            brig policy attach corp desktop
            brig policy attach corp nosuch
            brig policy attach corp claude -n Docs
            brig policy attach corp claude -n desktop
            cat .config/brig/policies/attachments.yaml
            brig policy ls
            brig policy check claude --name Docs
            EDITOR='sed -i s/corp/renamed/' brig policy edit corp
            EDITOR='sed -i s/deny$/never/' brig policy edit corp
            brig policy rm docs
            brig policy rm -f docs
            brig policy ls
            brig -q policy check claude -n docs
            brig policy detach docs claude -n docs
            brig policy detach docs host
            brig policy detach docs host
            brig policy detach corp inline
            cat .config/brig/policies/attachments.yaml",
        )
        .check("policies");
}

#[test]
fn the_file_of_attachments_loses_nothing() {
    let world = World::new();
    world.run("EDITOR=true brig policy create corp").ok();
    let path = ".config/brig/policies/attachments.yaml";
    world.write(path, "\u{feff}# why\r\nSessions:\r\n  host: {Old: [corp]} # whose\r\n");
    world.shell(&format!("chmod 600 {path}; for n in {{1..12}}; do brig -q policy attach corp host -n s$n & done; wait")).ok();
    let text = world.read(path);
    assert!(text.starts_with("# why\n# whose\n") && text.matches("corp").count() == 13, "{text}");
    assert_eq!(world.shell(&format!("stat -c %a {path}")).ok(), "600\n");
    world.brig("policy check host -n old").succeeds_with("\"Old\" bind nothing");

    world.write(path, "profile: {host: [corp]}\n");
    world.brig("run host").fails(1, "line 1: unknown key \"profile\"");
    world.brig("policy attach corp codex").fails(1, "attachments.yaml");
    world.brig("policy allow corp a.test").fails(1, "still have their old rules");
    assert!(world.brig("policy ls").succeeds_with("attachments.yaml").stdout.starts_with("corp"));
    assert_eq!(world.read(path), "profile: {host: [corp]}\n");
    world.write(path, "# nothing yet\n");
    world.brig("policy check host").ok();
}
