use super::*;
use crate::change::{Column, ColumnKind, TableName};
use crate::rules::render::Slots;
use crate::rules::{Matcher, Template};

impl KeyLayout {
    /// For a table with the integer `id`, and the texts `name`, whose collation ignores case, and `code`.
    pub fn model(template: &str, encoding: Encoding) -> Self {
        let kinds = [("id", ColumnKind::Integer), ("name", ColumnKind::Free), ("code", ColumnKind::Free)];
        let columns = kinds.map(|(name, kind)| Column::new(name, kind));
        let mut slots = Slots { table: &TableName::new("d", "t"), columns: &columns, wanted: vec![0, 1, 2] };
        let template = Template::pattern(template).unwrap();
        let key = Renderer::new(&template, encoding, &mut slots, &Default::default()).unwrap();
        let collation = Rc::new(Collation::model());
        Self::new(&key, 0, &[], &|slot| (slot == 1).then(|| collation.clone())).unwrap()
    }

    fn is_in_group(&self, key: &[u8], values: &[&[u8]]) -> bool {
        let groups = self.readings(key).unwrap().into_iter();
        groups
            .map(|reading| self.group(reading.iter().map(Vec::as_slice)))
            .any(|group| group == self.group(values.iter().copied()))
    }
}

#[test]
fn a_group_has_just_the_keys_that_a_sweep_of_its_values_takes() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = |most| {
        let length = rng.usize(..=most);
        String::from_iter((0..length).map(|_| rng.choice(["1", "2", ":", "a", "\0", "🦀"]).unwrap()))
    };
    let mut members = 0;
    for template in ["a:{id}:*", "a{code}:*", "*:{id}", "a{id}*", "a:*:{code}:*", "{code}:{id}*a"] {
        for encoding in [Encoding::Utf8, Encoding::Java] {
            let layout = KeyLayout::model(template, encoding);
            for code in ["1", "a:", ":", "🦀"] {
                let values = Vec::from_iter(layout.value_roles().map(|role| match role {
                    Role::Value(None) => code.as_bytes(),
                    _ => b"1",
                }));
                let matcher = Matcher::new([(&layout.outline_for(values.iter().copied()), ())]).unwrap();
                for _ in 0..300 {
                    let filled = template.replace("{id}", &format!("1{}", text(1)));
                    let key = filled.replace("{code}", &format!("{code}{}", text(1))).replace('*', &text(3));
                    let key =
                        if encoding == Encoding::Java { java::serialize(key.as_bytes()) } else { key.into() };
                    let is_swept = matcher.matches(&key).next().is_some();
                    assert_eq!(
                        layout.is_in_group(&key, &values),
                        is_swept,
                        "{template} {}",
                        key.escape_ascii()
                    );
                    members += usize::from(is_swept);
                }
            }
        }
    }
    assert!((3000..12_000).contains(&members), "{members}");
}

#[test]
fn spellings_that_find_the_row_share_its_group_and_its_folded_keys() {
    let layout = KeyLayout::model("u:{name}:{code}", Encoding::Utf8);
    for key in ["u:jose:X", "u:José:X", "u:JOSÈ  :X"] {
        assert!(layout.is_in_group(key.as_bytes(), &[b"Jose", b"X"]), "{key}");
        let reading = &layout.readings(key.as_bytes()).unwrap()[0];
        assert_eq!(
            Case::BOTH.map(|case| layout.folded_key(reading, case).unwrap()),
            [b"u:jose:X", b"u:JOSE:X"]
        );
    }
    for key in ["u:jose:x", "u:josef:X", "U:jose:X", "u: jose:X"] {
        assert!(!layout.is_in_group(key.as_bytes(), &[b"Jose", b"X"]), "{key}");
    }
}

#[test]
fn a_template_that_fixes_the_case_has_no_keys_in_another() {
    let layout = KeyLayout::model("u:{name|lower}", Encoding::Utf8);
    assert!(
        layout.is_in_group("u:josé".as_bytes(), &[b"jose"]) && !layout.is_in_group(b"u:JOSE", &[b"jose"])
    );
    assert_eq!(layout.folded_key(&vec![b"jose".to_vec()], Case::Upper).unwrap(), b"u:jose");
}

#[test]
fn a_key_with_too_many_readings_is_given_up_quickly() {
    let layout = KeyLayout::model("a:{code}:{name}:*:z", Encoding::Utf8);
    assert_eq!(layout.readings(&[b"a".as_slice(), &[b':'; 100_000]].concat()), Err(TooAmbiguous));
}

#[test]
fn tracked_prefixes_are_few_and_do_not_overlap() {
    let prefixes = |templates: Vec<String>| {
        let layout = |text: &String| Rc::new(KeyLayout::model(&format!("{text}*"), Encoding::Utf8));
        KeyLayouts::from_iter(templates.iter().map(layout)).prefixes()
    };
    assert_eq!(prefixes(["a:b:", "a:", "b:"].map(String::from).into()), [b"a:", b"b:"]);
    assert_eq!(prefixes((10..50).map(|n| format!("t{n}:")).collect()), [b"t1", b"t2", b"t3", b"t4"]);
}
