//! What `make fuzz` runs: each of our parsers on arbitrary bytes. None may panic, hang or exhaust memory, and where a
//! target knows the right result it checks that too.

mod input;
mod records;
mod requests;
mod settings;
mod stored;

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 6] = [
    ("frames", requests::frames),
    ("batches", records::batches),
    ("codecs", records::codecs),
    ("journal", stored::journal),
    ("scram", requests::scram),
    ("settings", settings::settings),
];

#[test]
fn each_target_takes_random_bytes() {
    crate::seeds::each_seed(0..300, |seed| {
        let (mut rng, mut input) = (fastrand::Rng::with_seed(seed), vec![0; seed as usize % 200]);
        input.fill_with(|| if rng.bool() { rng.u8(..) } else { rng.u8(..4) });
        TARGETS.iter().for_each(|(_, target)| target(&input));
    });
}
