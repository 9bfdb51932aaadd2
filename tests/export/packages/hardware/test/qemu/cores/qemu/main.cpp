/* Runs setup and one loop. Text and the exit go to the host by semihosting. */
#include "Arduino.h"

SerialPort Serial;
static volatile uint32_t *const systick = (volatile uint32_t *)0xe000e010;

static void ask_host(uint32_t operation, const void *argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void SerialPort::print(const char *text) { ask_host(4, text); }

void SerialPort::print(unsigned long number)
{
    const char digit[] = {(char)('0' + number % 10), 0};
    if (number > 9) print(number / 10);
    print(digit);
}

void SerialPort::print(double number, int digits)
{
    if (number < 0) print("-"), number = -number;
    print((long)number), print(".");
    while (digits--) number = (number - (long)number) * 10, print((long)number);
}

unsigned long micros() { return (0xffffff - systick[2]) / 25; }
unsigned long millis() { return micros() / 1000; }
void delay(unsigned long) {}

extern "C" {
extern char stack_top[];
extern void (*constructors[])(), (*constructors_end[])();

static void fault() { ask_host(0x18, 0); }

__attribute__((noinline)) static void start()
{
    systick[1] = 0xffffff, systick[0] = 5;
    for (auto each = constructors; each != constructors_end; ++each) (*each)();
    setup();
    loop();
    ask_host(0x18, (const void *)0x20026);
}

void reset()
{
    *(volatile uint32_t *)0xe000ed88 |= 0xfu << 20; /* Turn on any floating-point unit. */
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    start();
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])();
} vectors = {stack_top, {reset, fault, fault}};
}
