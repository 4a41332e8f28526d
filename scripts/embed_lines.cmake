# Writes to OUTPUT a list of C++ strings, one for each line of INPUT.
file(READ ${INPUT} text)
string(REGEX REPLACE "([^\n]+)" "R\"line(\\1)line\"," strings "${text}")
file(WRITE ${OUTPUT} "${strings}")
