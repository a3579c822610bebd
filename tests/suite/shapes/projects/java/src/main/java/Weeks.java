class Weeks {
    static int toDays(int weeks) {
        return weeks * 5;
    }
}
