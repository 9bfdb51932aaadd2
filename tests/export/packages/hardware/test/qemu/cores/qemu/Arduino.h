/* The part of Arduino's interface that the tests' sketches use. */
#pragma once
#include <stddef.h>
#include <stdint.h>

void setup();
void loop();
unsigned long micros();
unsigned long millis();
void delay(unsigned long milliseconds);

struct SerialPort {
    void begin(unsigned long) {}
    explicit operator bool() const { return true; }
    void print(const char *text);
    void print(unsigned long number);
    void print(long number) { print(number < 0 ? "-" : ""), print((unsigned long)(number < 0 ? -number : number)); }
    void print(int number) { print((long)number); }
    void print(double number, int digits);
    template <typename... T> void println(T... what) { print(what...), print("\n"); }
};
extern SerialPort Serial;
