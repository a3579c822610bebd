import static org.junit.Assert.assertEquals;

import org.junit.Test;

public class WeeksTest {
    @Test
    public void aFortnightHasFourteenDays() {
        assertEquals(14, Weeks.toDays(2));
    }
}
