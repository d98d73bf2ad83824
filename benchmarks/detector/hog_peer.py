"""OpenCV's HOG people detector.

Imported, it runs on one thread. As a script, it prints the people in one photo, using every core.
"""

import sys

import cv2

_HOG = cv2.HOGDescriptor()
_HOG.setSVMDetector(cv2.HOGDescriptor_getDefaultPeopleDetector())


def detect_people(pixels: cv2.typing.MatLike) -> object:
    return _HOG.detectMultiScale(pixels, winStride=(8, 8), padding=(8, 8), scale=1.05)


if __name__ == "__main__":
    print(detect_people(cv2.imread(sys.argv[1])))
else:
    cv2.setNumThreads(1)
