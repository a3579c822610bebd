fn main() {
    print!("4200");
}
