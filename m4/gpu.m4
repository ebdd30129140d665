AC_DEFUN([CK_GPU], [:])
